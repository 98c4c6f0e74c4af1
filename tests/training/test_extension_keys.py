import pytest
from PIL import Image
from support.toy_models import RED, render_patches, save_patch_detector

import darkcl


def test_train_rejects_recipe_key_in_net_section(tmp_path):
    cfg = save_patch_detector(tmp_path)
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nrecipe=modern"))
    data = tmp_path / "data"
    data.mkdir()
    (data / "classes.txt").write_text("red\ngreen\n")
    for index in range(4):
        Image.fromarray(render_patches({(1, 2): RED})).save(data / f"{index}.png")
        (data / f"{index}.txt").write_text("0 .375 .625 .25 .25\n")
    with pytest.raises(darkcl.DarkclError, match="write the line as '#darkcl recipe=modern'"):
        darkcl.train(data, model=str(cfg), out=tmp_path / "run", iterations=1)
