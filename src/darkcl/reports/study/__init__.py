"""`darkcl report`: a study as a web page and a workbook.

`summary` computes each camera's tables once, and `page` and `workbook` present them. `figures`
draws the page's charts, and `review` collects its slit-scans and thumbnails.
"""
