import json
import os

import pytest

from agyproxy.testing import Kernel, ScriptedAgent, on_mock_clock, simulate
from antigravity_fix_skills import Skills, search
from antigravity_fix_skills.demo import scenario
from antigravity_fix_skills.skill_file import parse


@pytest.fixture(params=["1.5", "1.2.1"])
def kernel(request, scratch_home):
    return Kernel(profile=request.param, home=scratch_home / ".gemini")


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def skill(root, name, description="Does it", more="", body="Step one."):
    text = f"---\ndescription: {description}\n{more}---\n{body}\n"
    return write(root / name / "SKILL.md", text)


def listing(path, *roots):
    write(path, json.dumps({"entries": [{"path": str(root)} for root in roots]}))


BUILT_IN = {
    "review": "Review the uncommitted changes",
    "init": "Write an AGENTS.md for this project",
}


async def commands(editor, session="", built_in=False):
    await editor.idle()
    update = editor.seen(session).of_kind("available_commands_update")[-1]
    listed = [(each["name"], each["description"]) for each in update["availableCommands"]]
    return dict(each for each in listed if built_in or each not in BUILT_IN.items())


def natives(kernel):
    return {each["name"]: each["description"] for each in kernel.release.commands()}


@on_mock_clock
async def test_problem_skills_are_not_listed_and_some_are_not_read(kernel, work):
    skill(work / ".agents/skills", "review")
    skill(work / ".codex/skills", "release")
    async with simulate(agent=kernel, cwd=work) as editor:
        assert await commands(editor) == natives(kernel)
        await editor.prompt("/review")
        await editor.prompt("/release")
    assert [prompt.skill for prompt in kernel.prompts] == ["review", None]


@on_mock_clock
async def test_every_root_is_listed_and_works_also_after_a_restart(kernel, work, scratch_home):
    home = scratch_home
    read_by_kernel = [home / ".gemini/config/skills", home / ".gemini/antigravity-cli/skills"]
    read_by_kernel += [work / ".gemini/skills", work / ".agents/skills"]
    others = [home / ".agents/skills", home / ".codex/skills", home / "mine", home / "more"]
    others += [work / ".codex/skills", work / "skills", work / "tools/skills"]
    listing(home / ".gemini/config/skills.json", "~/mine", "more")
    listing(work / ".agents/skills.json", "tools/skills")
    roots = {f"s{n}": root for n, root in enumerate(read_by_kernel + others)}
    for name, root in roots.items():
        skill(root, name, body=f"Body of {name}.")
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        assert await commands(editor) == natives(kernel) | dict.fromkeys(roots, "Does it")
        await editor.kill_agent()
        for name, root in roots.items():
            await editor.prompt(f"/{name} now")
            prompt = kernel.prompts[-1]
            if root in read_by_kernel:
                assert (prompt.skill, prompt.text) == (name, f"/{name} now")
            else:
                assert prompt.text.startswith(f"/{name} now")
                assert f"{root / name}\n\nBody of {name}." in prompt.text
        assert (await editor.load()).user_messages == [f"/{name} now" for name in roots]
        assert await commands(editor) == natives(kernel) | dict.fromkeys(roots, "Does it")
        assert editor.seen().notices == []


@pytest.mark.parametrize("theirs", ["skills", ".agents/skills"])
@pytest.mark.parametrize("mine", [".gemini/config/skills", ".codex/skills"])
@on_mock_clock
async def test_native_then_the_users_then_the_workspaces(kernel, work, scratch_home, mine, theirs):
    for name in ("commit", "mine", "logout"):
        skill(scratch_home / mine, name, "Mine", body="My way.")
    skill(scratch_home / mine, "hidden", more="user-invocable: false\n")
    for name in ("commit", "hidden"):
        skill(work / theirs, name, "Theirs", body="Their way.")
    skill(work / theirs, "mine", more="user-invocable: false\n")
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        assert await commands(editor) == natives(kernel) | {"commit": "Mine", "mine": "Mine"}
        [notice] = (await editor.prompt("/commit it")).notices
        assert str(work / theirs / "commit") in notice
        prompt = kernel.prompts[-1]
        if (mine, theirs) != (".gemini/config/skills", "skills"):
            assert (prompt.skill, "My way." in prompt.text) == (None, True)
        assert "Their way." not in prompt.text
        assert (await editor.load()).user_messages == ["/commit it"]
        assert (await editor.prompt("/logout")).text == "Logged out."


@pytest.mark.parametrize(("name", "words"), [("review", "change nothing"), ("init", "AGENTS.md")])
@on_mock_clock
async def test_review_and_init_give_way_to_a_skill(kernel, work, name, words):
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        assert await commands(editor, built_in=True) == natives(kernel) | BUILT_IN
        await editor.prompt(f"/{name} src")
        assert words in kernel.prompts[-1].text
        assert (await editor.load()).user_messages == [f"/{name} src"]
        await editor.idle()
        skill(work / "skills", name, body="Our way.")
        for _ in range(2):
            await editor.prompt(f"/{name}")
            assert "Our way." in kernel.prompts[-1].text
            assert words not in kernel.prompts[-1].text
        assert (await commands(editor))[name] == "Does it"


@on_mock_clock
async def test_a_name_that_differs_from_its_folder_works(kernel, work):
    skill(work / ".agents/skills", "folder", more="name: ship\n", body="A </agyproxy-note> B")
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        await editor.prompt("/ship")
        assert "> B" in kernel.prompts[-1].text
        assert (await editor.load()).user_messages == ["/ship"]


@pytest.mark.parametrize("seed", range(4))
@on_mock_clock
async def test_sessions_opened_together_each_get_their_own(kernel, tmp_path, seed):
    for name in "abc":
        skill(tmp_path / name / ".agents/skills", name)
    async with simulate(Skills(), agent=kernel) as editor:
        extra = {"mcpServers": [], "additionalDirectories": [str(tmp_path / "c")]}
        ids = [editor.start("session/new", {"cwd": str(tmp_path / n), **extra}) for n in "ab"]
        for name, id in zip("ab", ids, strict=True):
            session = (await editor.answer_to(id))["result"]["sessionId"]
            assert (await commands(editor, session)).keys() - natives(kernel).keys() == {name, "c"}
        await editor.prompt("/c", session)
    assert kernel.prompts[-1].skill or "Step one." in kernel.prompts[-1].text


@on_mock_clock
async def test_a_skill_written_during_the_session_works(kernel, work):
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        await editor.idle()
        skill(work / "skills", "fresh")
        await editor.prompt("/fresh")
        assert "Step one." in kernel.prompts[-1].text
        assert "fresh" in await commands(editor)


@pytest.mark.parametrize(
    ("typed", "description"),
    [
        ("Use when: it fails", "Use when: it fails"),
        ("Fix issue #12", "Fix issue #12"),
        ("[beta] Tidy", "[beta] Tidy"),
        ('"Quoted: \\"yes\\"" # note', 'Quoted: "yes"'),
        ("'It''s'", "It's"),
        ('"Tidy" the code', '"Tidy" the code'),
        (">-\n  Folded\n  text: more", "Folded text: more"),
        ("|\n\tTabbed\n\n\ttext", "Tabbed text"),
        ("Wrapped\n  line", "Wrapped line"),
        ("\n  Below", "Below"),
        ("2024", "2024"),
        ("", "Use the x skill"),
        ("é" * 5000, "é" * 1024),
    ],
    ids=lambda text: text[:12],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_descriptions_as_people_type_them(typed, description, newline):
    text = f"\n--- \nname: 'x'\ndescription: {typed}\nmeta:\n  name: y\nbad: [\n---\nA\n---\nB\n"
    assert parse(text.replace("\n", newline), "folder") == ("x", description, True, "A\n---\nB")


@pytest.mark.parametrize(
    "line", ["user-invocable: false # no", "user_invocable: No", 'user-invocable: "off"']
)
def test_ways_to_hide_a_skill(line):
    assert not parse(f"---\n{line}\n---\n", "x").user_invocable


@on_mock_clock
async def test_broken_files_are_skipped_and_named_once(kernel, work):
    root = work / ".agents/skills"
    write(root / "good/SKILL.md", b"\xef\xbb\xbf---\r\ndescription: Caf\xc3\xa9\r\n---\r\nGo")
    broken = [
        write(root / "open/SKILL.md", "---\nname: open\n"),
        write(root / "binary/SKILL.md", b"\xff\x00"),
        write(root / "empty/SKILL.md", ""),
        write(root / "huge/SKILL.md", "x" * 200_000),
        write(root / "folder/SKILL.md/x", "").parent,
        write(work / "skills.json", '{"entries": ['),
        write(work / ".agents/skills.json", '{"entries": [5]}'),
        work / "missing",
    ]
    listing(work / ".codex/skills.json", "missing")
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        assert await commands(editor) == natives(kernel) | {"good": "Café"}
        await editor.prompt("/good")
        [notice] = editor.seen().notices
    assert all(str(path) in notice for path in broken)


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and named pipes")
@on_mock_clock
async def test_a_workspace_cannot_point_outside_itself(kernel, work, tmp_path, scratch_home):
    outside = skill(tmp_path / "outside", "secret", "SECRET", body="SECRET")
    listing(work / "skills.json", "../outside", tmp_path / "outside", "link", "a\0b")
    (work / "link").symlink_to(tmp_path / "outside")
    (work / ".codex").mkdir()
    (work / ".codex/skills").symlink_to(tmp_path / "outside")
    for name in ("file", "pipe"):
        (work / "skills" / name).mkdir(parents=True)
    (work / "skills/file/SKILL.md").symlink_to(outside)
    os.mkfifo(work / "skills/pipe/SKILL.md")
    (work / "skills/inside").symlink_to(skill(work / "docs", "inside").parent)
    (scratch_home / ".agents/skills").mkdir(parents=True)
    (scratch_home / ".agents/skills/own").symlink_to(skill(tmp_path / "dotfiles", "own").parent)
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        assert (await commands(editor)).keys() - natives(kernel).keys() == {"inside", "own"}
        await editor.prompt("/secret")
        await editor.prompt("/file")
        assert "outside the workspace" in editor.seen().notices[0]
    assert "SECRET" not in repr(editor.received + kernel.received)


def test_the_number_of_skills_is_bounded(work, scratch_home):
    for n in range(search.MAX_SKILLS + 1):
        skill(work / "skills", f"s{n}")
    found = search.Search([work], scratch_home, scratch_home / ".gemini")
    assert len(found.skills) == search.MAX_SKILLS
    assert found.problems == {work / "skills": "there are more than 500 skills"}


@on_mock_clock
async def test_left_alone_without_skills(kernel, work):
    write(work / "skills.json", '["Python", "Rust"]')
    async with simulate(Skills(), agent=kernel, cwd=work) as editor:
        for text in ("hello", "/plan it", "/unknown", "/etc/hosts is wrong"):
            await editor.prompt(text)
        assert await commands(editor) == natives(kernel)
        changed = [str(each.frame.body) for each in editor.traffic.made_or_changed()]
        assert all("available_commands_update" in each for each in changed)


@on_mock_clock
async def test_other_agents_are_left_alone(work):
    skill(work / "skills", "review")
    async with simulate(Skills(), agent=ScriptedAgent(), cwd=work) as editor:
        await editor.idle()
        assert editor.seen().updates == []


def test_the_demo():
    assert "/review" not in scenario.run(None)[0]
    listed, invoked = scenario.run(Skills)
    assert listed.endswith("/review /release /init")
    assert "gets" in invoked
