"""`nox` runs the checks and the tests. `nox -l` lists the slower sessions too."""

import os
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests", "build"]

FIXES = sorted(path.parent for path in Path("fixes").glob("*/pyproject.toml"))
PACKAGES = {fix: "antigravity_fix_" + fix.name.replace("-", "_") for fix in FIXES}
PROJECT = nox.project.load_toml("pyproject.toml")

#: All that a fix may import of the core.
PUBLIC_MODULES = [
    "agyproxy",
    "agyproxy.acp.client",
    "agyproxy.antigravity",
    "agyproxy.antigravity.background",
    "agyproxy.antigravity.conversation",
    "agyproxy.antigravity.conversation.*",
    "agyproxy.antigravity.echoes",
    "agyproxy.antigravity.phrases",
    "agyproxy.antigravity.tool_filter",
    "agyproxy.antigravity.tool_guard",
    "agyproxy.bus",
    "agyproxy.cli",
    "agyproxy.errors",
    "agyproxy.locks",
    "agyproxy.masking",
    "agyproxy.paths",
    "agyproxy.records",
    "agyproxy.settings",
    "agyproxy.testing",
    "agyproxy.testing.kernel",
    "agyproxy.tools",
    "agyproxy.transports.log",
    "agyproxy.transports.process",
    "agyproxy.transports.loopback",
]


#: A few quick tests that between them use each library.
SELECTION = [
    "tests/bus/test_options.py",
    "tests/bus/test_routes.py",
    "tests/acp/test_recovery.py",
    "tests/install/test_setup_command.py",
    "tests/released",
    "tests/remote/test_remote_access.py",
    "tests/transports",
    "fixes/skills",
]


def install(session, *groups, editable=True, resolution="highest"):
    """Install the core, every fix and some dependency groups. uv does that in seconds."""
    # The tests start hundreds of processes, and without a cache each compiles the source anew.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.install("uv")
    projects = [part for path in (".", *FIXES) for part in ["-e"] * editable + [f"./{path}"]]
    requirements = nox.project.dependency_groups(PROJECT, *groups)
    options = ["--quiet", "--no-sources", "--resolution", resolution]
    options += [] if editable else ["--reinstall"]
    session.run_install("uv", "pip", "install", *options, *projects, *requirements)


def install_node_packages(session):
    if not shutil.which("npm"):
        session.warn("There is no npm, so whatever needs Node.js is skipped.")
        return False
    options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--silent"]
    session.run_install("npm", "install", "--prefix=tests/node", *options, external=True)
    return True


@nox.session
def lint(session):
    """ruff on everything, strict mypy on the source for three platforms, and import rules."""
    install(session, "lint", "test")
    checks = [["ruff", "check", "."], ["ruff", "format", "--check", "."]]
    sources = ["agyproxy", *(str(fix / package) for fix, package in PACKAGES.items())]
    sources += [
        ".github/prepare_release.py",
        *map(str, Path("examples").glob("*.py")),
        "examples/house-rules/agyproxy_house_rules",
    ]
    for platform in ("linux", "darwin", "win32"):
        cache = f"--cache-dir=.mypy_cache/{platform}"
        checks.append(["mypy", "--platform", platform, cache, *sources])
    rules = Path(session.create_tmp(), "imports.toml")
    rules.write_text(import_rules(), encoding="utf-8")
    checks.append(["lint-imports", "--config", str(rules), "--no-cache"])
    # One more thread than processors, since npm mostly waits.
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as pool:
        jobs = [pool.submit(lint_javascript, session)]
        jobs += [pool.submit(session.run, *check, silent=True) for check in checks]
    for job in jobs:
        job.result()


def lint_javascript(session):
    """ESLint and strict tsc on the hosts' plugins and the recording's page."""

    def run(tool, *arguments):
        session.run(f"tests/node/node_modules/.bin/{tool}", *arguments, external=True, silent=True)

    if install_node_packages(session):
        run("eslint", "--config", "tests/node/eslint.config.js", "agyproxy")
        run("prettier", "--print-width=100", "--check", "agyproxy/**/*.{js,mjs,ts}")
        for part in ("plugins", "page"):
            run("tsc", "--project", f"tests/node/tsconfig.{part}.json")


@nox.session
def tests(session):
    """Every test that needs no engine. Arguments after `--` go to pytest."""
    install(session, "test")
    install_node_packages(session)
    # Many tests wait for child processes, so one worker for each processor would leave it idle.
    workers = f"--numprocesses={(os.cpu_count() or 1) + 1}"
    session.run("pytest", *(session.posargs or [workers, "--dist=worksteal", "--quiet"]))


@nox.session
def build(session):
    """Build every source distribution, and its wheel from it, into dist/."""
    session.install("uv")
    session.run("uv", "build", "--all-packages", "--quiet", "--out-dir", "dist")


@nox.session
def lowest(session):
    """The demo and a selection of tests, on the lowest declared version of each library."""
    install(session, resolution="lowest-direct")
    session.run_install(
        "uv", "pip", "install", "-q", "--resolution=lowest-direct", "-e", ".[tools]"
    )
    # What is installed stays. The tests' own tools have no floors, so they come at their newest.
    session.run_install("uv", "pip", "install", "--quiet", "--group", "test")
    session.run("agyproxy", "demo", silent=True)
    session.run("pytest", "--quiet", *(session.posargs or SELECTION))


@nox.session(venv_backend="micromamba")
def workflows(session):
    """Check the GitHub workflows with actionlint, which it installs from conda-forge."""
    session.conda_install("actionlint", channel="conda-forge")
    session.run("actionlint")


@nox.session
def engine(session):
    """The tests on Google's real engine."""
    install(session, "test")
    install_node_packages(session)
    session.run("python", "-m", "tests.engine", *session.posargs)


@nox.session
def model(session):
    """Ask a real, small model through the engine channel. It installs ollama from conda-forge."""
    install(session, "test", editable=False)
    session.install("huggingface_hub")
    session.run("python", "-m", "tests.engine_channel.real_model", *session.posargs)


@nox.session
def editors(session):
    """Drive real Zed and Toad. It installs them from conda-forge, and needs Xvfb and tmux."""
    install(session, "test", editable=False)
    session.run("python", "-m", "tests.editors", *session.posargs)


@nox.session
def hosts(session):
    """Drive real pi, Oh My Pi and OpenClaw. `-- pi` picks one."""
    install(session, "test", editable=False)
    session.run("python", "-m", "tests.hosts", *session.posargs)


@nox.session
def windows(session):
    """Run the installed product on Windows Python. It needs Wine, and installs the rest."""
    session.install("uv")
    session.run("python", "-m", "tests.windows", *session.posargs)


@nox.session
def bench(session):
    """Compare agyproxy with an empty Node relay, and measure how it scales."""
    install(session, editable=False)
    install_node_packages(session)
    session.run("python", "-m", "tests.bench", *session.posargs)


@nox.session
def bench_engine(session):
    """Compare a first turn on the engine channel with a plain script on Google's SDK."""
    install(session, "test", editable=False)
    session.run("python", "-m", "tests.engine_channel.bench", *session.posargs)


@nox.session
def soak(session):
    """Drive real processes through many turns and faults. `-- --short` is the form for CI."""
    install(session, "test")
    session.run("python", "-m", "tests.soak", *session.posargs)


@nox.session
def live(session):
    """List the fixes that your own signed-in kernel no longer needs. This spends quota."""
    install(session, "test")
    session.run("python", "-m", "tests.live", *session.posargs)


def import_rules():
    """import-linter's contracts. They are derived, so that a new fix needs no entry."""
    packages = list(PACKAGES.values())
    contracts = [
        {
            "name": "The core imports no fix",
            "source_modules": ["agyproxy"],
            "forbidden_modules": packages,
        },
        {
            "name": "Imports point towards the bus",
            "type": "layers",
            "containers": ["agyproxy"],
            "layers": ["cli", "settings", "antigravity", "acp", "transports", "bus", "errors"],
        },
        {
            "name": "Fixes use only the public API",
            "source_modules": packages,
            "forbidden_modules": ["agyproxy"],
            "allow_indirect_imports": "true",
            "ignored_imports": [
                f"{importer} -> {module}"
                for package in packages
                for importer in (package, f"{package}.**")
                for module in PUBLIC_MODULES
            ],
            "unmatched_ignored_imports_alerting": "none",
        },
    ]
    for fix, package in PACKAGES.items():
        project = tomllib.loads((fix / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        allowed = [package, *(name.replace("-", "_") for name in project["dependencies"])]
        contracts.append(
            {
                "name": f"{fix.name} imports only the fixes that it depends on",
                "source_modules": [package],
                "forbidden_modules": [other for other in packages if other not in allowed],
                "allow_indirect_imports": "true",
            }
        )
    lines = ["[tool.importlinter]", f"root_packages = {['agyproxy', *packages]!r}"]
    for contract in contracts:
        lines.append("[[tool.importlinter.contracts]]")
        lines += [f"{key} = {value!r}" for key, value in ({"type": "forbidden"} | contract).items()]
    return "\n".join(lines)
