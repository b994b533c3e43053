import json
import runpy
import shutil
import tomllib
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement

from agyproxy import UserError, __version__
from agyproxy.cli._origin import Origin

ROOT = Path(__file__).parents[2]
ENTRY = ".github/registry/agyproxy"
REPOSITORY = "https://example.com/agyproxy"
FIXES = sorted(path.relative_to(ROOT) for path in ROOT.glob("fixes/*/pyproject.toml"))
prepare = runpy.run_path(str(ROOT / ".github/prepare_release.py"))["prepare"]


@pytest.fixture
def checkout(tmp_path):
    for name in ("pyproject.toml", "agyproxy/_version.py", f"{ENTRY}/agent.json", *FIXES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def project(path):
    return tomllib.loads(path.read_text("utf-8"))["project"]


def test_published_packages_name_each_other_by_version(checkout):
    prepare(checkout, f"v{__version__}", REPOSITORY)
    extras = project(checkout / "pyproject.toml")["optional-dependencies"]
    before = project(ROOT / "pyproject.toml")["optional-dependencies"]
    pinned = sorted(f"{Requirement(line).name}=={__version__}" for line in before["all"])
    assert extras | {"all": sorted(extras["all"])} == before | {"all": pinned}
    for fix in FIXES:
        expected = [*project(ROOT / fix)["dependencies"], f"agyproxy=={__version__}"]
        assert project(checkout / fix)["dependencies"] == expected


def test_the_registry_starts_a_package_that_brings_every_fix(checkout):
    prepare(checkout, f"v{__version__}", REPOSITORY)
    entry = json.loads((checkout / ENTRY / "agent.json").read_bytes())
    launcher = project(checkout / "launcher/pyproject.toml")
    assert entry["version"] == __version__
    assert entry["license_url"] == f"{REPOSITORY}/blob/v{__version__}/LICENSE"
    assert entry["distribution"] == {"uvx": {"package": f"{launcher['name']}=={__version__}"}}
    assert launcher["scripts"] == {launcher["name"]: "agyproxy.cli:main"}
    assert launcher["dependencies"] == [f"agyproxy[all]=={__version__}"]


def test_a_tag_must_be_the_version_of_every_package(checkout):
    with pytest.raises(SystemExit, match=r"The tag is v0\.0\.1, but agyproxy's version"):
        prepare(checkout, "v0.0.1", REPOSITORY)
    late = checkout / "fixes/usage/pyproject.toml"
    late.write_text(late.read_text("utf-8").replace(__version__, "0.0.1"), "utf-8")
    with pytest.raises(SystemExit, match=r"antigravity-fix-usage's version is 0\.0\.1"):
        prepare(checkout, f"v{__version__}", REPOSITORY)
    assert project(checkout / FIXES[0]) == project(ROOT / FIXES[0])


def test_only_a_published_core_takes_its_fixes_from_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.Distribution.at(tmp_path))
    record = (
        "Name: agyproxy\nVersion: 1.2.3\nRequires-Dist: antigravity-fix-text{} ; extra == 'all'"
    )
    (tmp_path / "METADATA").write_text(record.format("==1.2.3"))
    assert Origin.of_core().fix("text") == ["antigravity-fix-text==1.2.3"]
    assert Origin.of_core().for_uvx(["text"]) == ["--from", "agyproxy[all]==1.2.3"]
    (tmp_path / "METADATA").write_text(record.format(" @ file:///source/fixes/text"))
    with pytest.raises(UserError, match="no record of where agyproxy came from"):
        Origin.of_core()


def test_the_icon_is_16_by_16_in_the_colour_of_the_text():
    icon = ElementTree.parse(ROOT / ENTRY / "icon.svg").getroot()
    assert (icon.get("width"), icon.get("height")) == ("16", "16")
    colours = {shape.get(key) for shape in icon.iter() for key in ("fill", "stroke", "style")}
    assert colours - {None, "none"} == {"currentColor"}
