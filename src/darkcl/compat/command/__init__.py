"""The `darknet` command: Darknet's arguments, lines and files, on darkcl."""
