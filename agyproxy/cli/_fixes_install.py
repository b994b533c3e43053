"""`agyproxy fixes add` and `remove`: change the environment that agyproxy itself runs in.

Our packages are on no index, so whoever registered their names there could be anyone. Hence
everything, libraries included, is installed without its dependencies, and those are sorted out
here: ours come from where the core came from, and only other people's go to the index.
"""

import contextlib
import importlib
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata

import click
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from agyproxy.antigravity.machine import Machine
from agyproxy.cli._origin import FIX_PREFIX, Origin, find_uv, is_temporary
from agyproxy.cli._settings import current_settings
from agyproxy.errors import UserError, unknown

_GROUPS = ("agyproxy.middleware", "agyproxy.commands")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME|SPEC]...")
@click.option(
    "--from",
    "source",
    metavar="SOURCE",
    help="Where agyproxy's own fixes are: a git URL, a clone, or a folder of wheels.",
)
def add(names: Sequence[str], source: str | None) -> None:
    """Install fixes, by default all of agyproxy's own.

    A NAME is one of agyproxy's own fixes. A SPEC is someone else's, as pip takes it: a path, a URL,
    or a name with a version.
    """
    ours, specs = [], []
    for argument in names:
        name = canonicalize_name(argument).removeprefix(FIX_PREFIX)
        if re.fullmatch(r"\w[\w-]*", argument):
            if name not in our_fixes():
                error = unknown("fix", name, our_fixes())
                raise UserError(f"{error} For someone else's, give a path, a URL or NAME==VERSION.")
            ours.append(name)
        elif _is_ours_from_an_index(argument):
            name = _name_of(Requirement(argument))
            raise UserError(f"{name} is on no index. Give its name with no version.")
        else:
            specs.append(argument)
    wanted = [name for name in missing_fixes() if name in ours or not names]
    # Even with nothing wanted: an earlier run may have stopped before the dependencies.
    install(wanted, specs, source)
    if wanted or specs:
        click.echo("Done. Restart the agent in your editor.")
    else:
        click.echo("Already installed.")


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def remove(names: Sequence[str]) -> None:
    """Uninstall fixes."""
    owners = {
        point.name: _name_of(point.dist)
        for point in metadata.entry_points(group="agyproxy.middleware")
        if point.dist
    }
    owners |= {name: name for name in map(_name_of, _plugins())}
    doomed = set()
    for name in names:
        owner = (
            owners.get(name) or owners.get(canonicalize_name(name)) or owners.get(FIX_PREFIX + name)
        )
        if owner is None:
            raise unknown("installed fix", name, owners)
        if owner == "agyproxy":
            raise UserError(f"{name} is part of agyproxy. Switch it off with `--without {name}`.")
        doomed.add(owner)
    for plugin in _plugins():
        if _name_of(plugin) in doomed:
            continue
        if needed := doomed & set(map(_name_of, _requirements(plugin))):
            raise UserError(f"{plugin.name} needs {min(needed)}. Remove both, or neither.")
    _run_installer("uninstall", sorted(doomed))
    click.echo(f"Removed {', '.join(names)}. Restart the agent in your editor.")
    try:
        _ = current_settings().plugins
    except UserError as error:
        click.echo(f"agyproxy won't start until you correct its settings: {error}", err=True)


def our_fixes() -> list[str]:
    """The fixes that were released with this core: those that its `all` extra names."""
    names = map(_name_of, _requirements(metadata.distribution("agyproxy"), extra="all"))
    return [name.removeprefix(FIX_PREFIX) for name in names if name.startswith(FIX_PREFIX)]


def missing_fixes() -> list[str]:
    installed = set(map(_name_of, metadata.distributions()))
    return [name for name in our_fixes() if FIX_PREFIX + name not in installed]


def install(fixes: Sequence[str], specs: Sequence[str] = (), source: str | None = None) -> None:
    """Install our `fixes` and other people's `specs`, with all that they need."""
    if specs:
        click.echo(f"Installing {', '.join(specs)}...")
        before = set(map(_name_of, _plugins()))
        _run_installer("install", ["--no-deps", "--", *specs])
        if before.issuperset(map(_name_of, _plugins())):
            click.echo("No new fix has appeared: that was an update, or not a fix.", err=True)
    asked, tried = {FIX_PREFIX + name for name in fixes}, set[str]()
    # Each round installs one more level of dependencies.
    while True:
        unmet = _unmet_requirements()
        needed = (asked | set(map(_name_of, unmet))) - tried
        batch = [name for name in missing_fixes() if FIX_PREFIX + name in needed]
        libraries = {str(each) for each in unmet if _name_of(each) not in _our_names()} - tried
        if batch:
            origin = Origin.named(source) if source else Origin.of_core()
            arguments = [word for name in batch for word in origin.fix(name)]
            click.echo(f"Installing {', '.join(batch)}. Each can take a few seconds...")
            _run_installer("install", ["--no-deps", *arguments])
            tried.update(FIX_PREFIX + name for name in batch)
        elif libraries:
            # With what the others ask of the same libraries, so that a conflict is an error.
            names = {_name_of(Requirement(each)) for each in libraries}
            bounds = {str(each) for each in _all_requirements() if _name_of(each) in names}
            _run_installer("install", ["--no-deps", "--", *sorted(bounds)])
            tried.update(libraries)
        elif unmet:
            wanted = ", ".join(sorted(set(map(str, unmet))))
            raise UserError(f"A fix needs {wanted}, and another version is installed.")
        else:
            return


def _unmet_requirements() -> list[Requirement]:
    versions = {_name_of(each): each.version for each in reversed(list(metadata.distributions()))}
    return [
        each
        for each in _all_requirements()
        if _name_of(each) not in versions
        or not each.specifier.contains(versions[_name_of(each)], prereleases=True)
    ]


def _all_requirements() -> Iterator[Requirement]:
    """What the core and the installed fixes need, through every level that is installed."""
    todo = [(_name_of(each), "") for each in _plugins()] + [("agyproxy", "")]
    seen = set(todo)
    while todo:
        name, extra = todo.pop()
        with contextlib.suppress(metadata.PackageNotFoundError):
            for requirement in _requirements(metadata.distribution(name), extra):
                yield requirement
                parts = {(_name_of(requirement), each) for each in ("", *requirement.extras)}
                todo += parts - seen
                seen |= parts


def _plugins() -> list[metadata.Distribution]:
    return [
        distribution
        for distribution in metadata.distributions()
        if _name_of(distribution) != "agyproxy"
        and not distribution.entry_points.groups.isdisjoint(_GROUPS)
    ]


def _requirements(distribution: metadata.Distribution, extra: str = "") -> Iterator[Requirement]:
    """Those that apply on this machine, with or without an extra."""
    for text in distribution.requires or ():
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise UserError(f"{distribution.name} has an invalid requirement: {text!r}.") from None
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            # The installer knows of no extra, and would skip what still named one.
            requirement.marker = None
            yield requirement


def _is_ours_from_an_index(spec: str) -> bool:
    """Whether pip would look up one of our names on an index, given this argument."""
    try:
        requirement = Requirement(spec)
    except InvalidRequirement:
        return False  # A path or a URL.
    return not requirement.url and _name_of(requirement) in _our_names()


def _name_of(package: metadata.Distribution | Requirement) -> str:
    return canonicalize_name(package.name or "")


def _our_names() -> set[str]:
    return {"agyproxy", *(FIX_PREFIX + fix for fix in our_fixes())}


def _run_installer(action: str, arguments: Sequence[str]) -> None:
    if is_temporary():
        raise UserError(
            "This agyproxy runs from uvx's cache, which must not be changed. Give uvx each "
            "fix's path or URL with `--with`, or use `uv tool install`."
        )
    if importlib.util.find_spec("pip"):
        options = ["--yes"] if action == "uninstall" else []
        installer = [sys.executable, "-P", "-m", "pip", action, *options]
    elif uv := find_uv(Machine(os.environ)):
        # A project's uv.toml in the current folder must not choose the index.
        options = ["--no-sources"] if action == "install" else []
        installer = [str(uv), "pip", action, "--project", sys.prefix, *options]
        installer += ["--python", sys.executable]
    else:
        raise UserError(f"Found neither pip nor uv. Run `{sys.executable} -m ensurepip` first.")
    status = subprocess.run([*installer, "--quiet", *arguments], check=False).returncode
    importlib.invalidate_caches()
    if status:
        raise UserError(f"The installer failed with status {status}. Its reason is above.")
