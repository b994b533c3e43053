"""The plugin's entry in OpenClaw's settings."""

import attrs

from agyproxy.editors.catalog import EDITORS, Editor
from agyproxy.editors.document import Document
from agyproxy.editors.entries import ID, Entry, Format

(_ACPX,) = (each for each in EDITORS if each.name == "openclaw" and isinstance(each, Editor))
_ENTRY = ("plugins", "entries", ID)
#: Unless it is empty, this list names the only plugins that may load.
_ALLOWED = ("plugins", "allow")


class _PluginFormat(Format):
    """Turns the plugin on. An entry for OpenClaw's acpx plugin is kept up to date, but not made."""

    def register(self, text: str, entry: Entry) -> str:
        if _ACPX.format.registered(text) is not None:
            text = _ACPX.format.register(text, entry)
        document = Document(text, json5=True).set([*_ENTRY, "enabled"], True)
        return (document.add_to_list(_ALLOWED, ID) if document.get(_ALLOWED) else document).text

    def unregister(self, text: str) -> str:
        document = Document(_ACPX.format.unregister(text), json5=True).delete(_ENTRY)
        if document.get(_ALLOWED) != [ID]:
            document = document.remove_from_list(_ALLOWED, ID)
        return document.text


OPENCLAW = attrs.evolve(_ACPX, format=_PluginFormat(_ENTRY[:-1], json5=True))
