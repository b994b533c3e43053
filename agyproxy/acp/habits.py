"""What only an editor's name can tell. Ask `Initialize.supports` for whatever it advertises."""

import attrs


@attrs.frozen(kw_only=True)
class Habits:
    """How an editor departs from what ACP leads one to expect. The defaults are no departure."""

    #: Its permission dialog doesn't show the options' names, which are a question's choices.
    hides_choices: bool = False
    #: It answers a permission request without asking, so it would answer a question too.
    picks_by_itself: bool = False
    #: It can miss a command list that comes right after a session opens, but not one this many
    #: seconds later.
    seconds_to_repeat_commands: float = 0
    #: It hides the controls for model and thinking level while the flat `models` list is present.
    prefers_flat_models: bool = False
    #: It offers every model the thinking levels of the default one.
    offers_any_level: bool = False
    #: It shows a tool call's text as it is, so code fences would show too.
    shows_raw_content: bool = False
    #: It reads a tool call's title as Markdown.
    titles_are_markdown: bool = False
    #: It drops a tool call's update whose `rawInput` or `rawOutput` is not an object.
    needs_objects: bool = False
    #: It adds a card for each update of a plan, in place of changing the last one.
    repeats_plans: bool = False
    #: It removes an error from the screen at the next message.
    forgets_errors: bool = False
    #: It prints an error's `data` as JSON after the message.
    prints_error_data: bool = False
    #: It shows only `data.details` of an error, and not its message.
    shows_only_details: bool = False
    #: It joins neighbouring user messages of a replay, whatever their ids.
    joins_user_messages: bool = False


_BY_NAME = {
    "avante": Habits(picks_by_itself=True),
    "codecompanion": Habits(hides_choices=True, picks_by_itself=True),
    "paseo": Habits(
        # Later versions show them, but every version calls itself "dev".
        hides_choices=True,
        seconds_to_repeat_commands=0.3,
        prefers_flat_models=True,
        offers_any_level=True,
        shows_raw_content=True,
        repeats_plans=True,
    ),
    "toad": Habits(needs_objects=True, shows_only_details=True),
    "vscode-acp-client": Habits(repeats_plans=True),
    "zed": Habits(
        seconds_to_repeat_commands=3,
        titles_are_markdown=True,
        forgets_errors=True,
        prints_error_data=True,
        joins_user_messages=True,
    ),
}
_USUAL = Habits()


def habits_of(name: str) -> Habits:
    """The habits of the editor whose `clientInfo` has this name."""
    return _BY_NAME.get(name.lower().removesuffix(".nvim"), _USUAL)
