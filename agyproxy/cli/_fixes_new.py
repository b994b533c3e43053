"""`agyproxy fixes new`: a package with one middleware, ready to install and test."""

import json
import re
import shutil
import string
from pathlib import Path

import click

from agyproxy.cli._fixes_install import our_fixes
from agyproxy.cli._origin import Origin
from agyproxy.errors import UserError
from agyproxy.settings import Settings

_PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "agyproxy-$name"
version = "0.1.0"
description = "Middleware for agyproxy"
readme = "README.md"
requires-python = ">=3.11"
# Don't list agyproxy here. It is on no index, so an installer would fetch whatever a stranger has
# published under that name. This package is installed into agyproxy's own environment.
dependencies = []

[project.entry-points."agyproxy.middleware"]
$name = "$module:$cls"

[dependency-groups]
dev = $dev

[tool.mypy]
strict = true
"""

_MIDDLEWARE = '''\
import attrs

from agyproxy import Forward, Middleware, Prompt, PromptResult, on, option


class $cls(Middleware):
    """Add a note for the model to every prompt."""

    name = "$name"

    @attrs.frozen
    class Options:
        note: str = option("Be brief.", "What the model is told")

    options: Options

    @on
    async def prompt(self, request: Prompt, forward: Forward[Prompt, PromptResult]) -> PromptResult:
        if request.command:
            return await forward(request)
        return await forward(request.appending(self.options.note))
'''

_TEST = """\
from agyproxy.testing import on_mock_clock, simulate

from $module import $cls


@on_mock_clock
async def test_the_model_gets_the_note() -> None:
    async with simulate($cls(), installed=True) as editor:
        await editor.prompt("Why is the sky blue?")
        assert "Be brief." in editor.agent.prompts[0].text
"""

_README = """\
# $name

Middleware for agyproxy. It adds a note for the model to every prompt.

```sh
agyproxy fixes add .   # install it beside agyproxy, which turns it on
uv run pytest          # test it
```

| Option | Default | |
|---|---|---|
| `note` | `Be brief.` | What the model is told |
"""

#: What the generated files import, and so no name for the class.
_IMPORTED = ("Forward", "Middleware", "Options", "Prompt", "PromptResult", "None", "True", "False")


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Start a package of your own in the folder NAME."""
    if not re.fullmatch(r"(?=.{,40}$)[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise UserError(
            f"{name!r} can't name a fix. Use up to 40 lower-case letters, digits and hyphens, as "
            "in `house-style`."
        )
    if name in Settings().plugins or name in our_fixes():
        raise UserError(f"There is a fix called {name!r} already. Choose another name.")
    try:
        _write(Path(name), _files(name))
    except FileExistsError:
        raise UserError(f"{name} exists already. Choose another name, or move it away.") from None
    except OSError as error:
        raise UserError(f"Can't create {name}: {error.strerror}.") from None
    click.echo(f"Created {name}/. `agyproxy fixes add ./{name}` installs it.")


def _files(name: str) -> dict[str, str]:
    module, cls = "agyproxy_" + name.replace("-", "_"), name.title().replace("-", "")
    values = {
        "name": name,
        "module": module,
        "cls": f"{cls}Fix" if cls in _IMPORTED else cls,
        "dev": json.dumps([*_core_by_address(), "mypy", "pytest"], ensure_ascii=False),
    }
    templates = {
        "pyproject.toml": _PYPROJECT,
        "README.md": _README,
        f"{module}/__init__.py": _MIDDLEWARE,
        f"{module}/py.typed": "",
        f"tests/test_{module}.py": _TEST,
    }
    return {path: string.Template(text).substitute(values) for path, text in templates.items()}


def _core_by_address() -> list[str]:
    """A requirement with an address never goes to an index."""
    try:
        return [Origin.of_core().core()]
    except UserError:
        click.echo("agyproxy's origin is unknown, so test in its own environment.", err=True)
        return []


def _write(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir()
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except OSError:
        shutil.rmtree(folder)
        raise
