from agyproxy.testing import Kernel, on_mock_clock, simulate
from antigravity_fix_history import HistoryFix


@on_mock_clock
async def test_an_edit_whose_old_text_is_unknown_is_no_new_file(scratch_home):
    kernel, files = Kernel(home=scratch_home / ".gemini"), {"/work/a": "one"}
    async with simulate(HistoryFix(), agent=kernel, files=files) as editor:
        await editor.prompt("edit /work/a one two ;; edit /work/a two three")
        calls = (await editor.load()).tool_calls
    diffs = [part for call in calls for part in call.get("content", ()) if part["type"] == "diff"]
    assert [call["status"] for call in calls] == ["completed", "completed"]
    assert [(each["oldText"], each["newText"]) for each in diffs] == [("two", "three")]
