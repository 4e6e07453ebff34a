"""Where the home is."""

import pytest

from counterfoil.home import Home


@pytest.mark.parametrize(("given", "expected"), [("elsewhere", "elsewhere"), (None, ".counterfoil")])
def test_the_home_is_the_given_one_or_lies_beside_the_nearest_configuration(
    tmp_path, monkeypatch, given, expected
):
    (tmp_path / "counterfoil.yaml").touch()
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    assert Home.find(given and tmp_path / given).root == tmp_path / expected
