"""A session's models as the editor sees them."""

from collections.abc import Sequence

import attrs
import trio

from agyproxy import (
    JSON,
    AvailableCommandsUpdate,
    ConfigOption,
    OpenSessionResult,
    Preferences,
    Session,
    dig,
)
from antigravity_fix_models.catalog import Catalog, Variant


@attrs.define(eq=False, repr=False)
class SessionModels:
    catalog: Catalog = attrs.Factory(Catalog)
    #: Whether the agent's model option lists flat ids, so that the level option is ours.
    flat: bool = False
    level_option: str = "thought_level"
    #: A level is read against the model before it, so choices go one at a time.
    changing: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)
    #: While the answer to `session/new` waits for the user's defaults to be set: the agent's list
    #: of commands, which editors would drop if it came before that answer. Else None.
    early_commands: list[AvailableCommandsUpdate] | None = None
    #: What the session would reopen with. None until the defaults of -m and -e are on record.
    remembered: Preferences | None = None

    def learn(self, session: Session, result: OpenSessionResult) -> None:
        listed = _names(dig(result.models, "availableModels") or (), "modelId")
        model = session.option("model")
        offered = Catalog(_names(model.options or (), "value") if model else ())
        self.flat = (
            not session.option("thought_level")
            and all(id in offered.variants for id, _ in listed)
            and any(each.level != "default" for each in offered.variants.values())
        )
        self.catalog = offered if self.flat else Catalog(listed)

    def current(self, session: Session) -> Variant | None:
        level = session.option("thought_level")
        return self.catalog.find(session.model or "", level.current_value if level else "")

    def find(self, session: Session, wanted: str) -> Variant | None:
        """The variant for a flat id or a family. A family keeps the present level if it can."""
        current = self.current(session)
        return self.catalog.find(wanted, current.level if current else "")

    def show(self, option: ConfigOption) -> list[ConfigOption]:
        """Split a flat model option into a family and its levels."""
        if option.category == "thought_level":
            self.level_option = option.id
        if not self.flat or option.category != "model":
            return [option]
        self.catalog = Catalog(_names(option.options or (), "value"))
        current = self.catalog.variants.get(option.current_value)
        family = current.family if current else option.current_value
        model = attrs.evolve(option, current_value=family, options=self.catalog.family_choices())
        levels = list(self.catalog.levels(family))
        if not current or levels == ["default"]:
            return [model]
        names = {level: level.title() for level in levels} | {"xhigh": "Extra High"}
        level = ConfigOption(
            id=self.level_option,
            name="Thinking Level",
            type="select",
            category="thought_level",
            current_value=current.level,
            options=[{"value": level, "name": names[level]} for level in levels],
        )
        return [model, level]


def _names(choices: Sequence[JSON], key: str) -> list[tuple[str, str]]:
    ungrouped = [each for choice in choices for each in choice.get("options", [choice])]
    return [(each[key], each.get("name") or each[key]) for each in ungrouped]
