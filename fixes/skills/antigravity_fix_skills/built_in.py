"""What the model is told for the commands that other agents have built in."""

REVIEW = """\
The user has invoked /review. Review code, and change nothing.

The rest of their message, if any, says what to review or what to look for. By default, review \
the uncommitted changes, untracked files included. If there are none, review what this branch \
adds to the default branch, or else the last commit.

Read enough of the surrounding code to be sure of each finding. Report the defects that the \
change brings in: wrong behaviour, lost data, security holes, broken callers, missing tests. \
Put the worst first, and give each its file and line, the input that triggers it, and a \
remedy. Leave out matters of taste. If you find nothing, say so. Reply in the user's language."""

INIT = """\
The user has invoked /init. Write AGENTS.md in the workspace's root: a short guide for coding \
agents that are new to this project. The rest of their message, if any, adds to these \
instructions.

First read the README, the build and CI files, any instructions for other agents, and some of \
the code. Cover what the project is, the commands to build, lint and test it (a single test \
too), how it is laid out, and the conventions that one wouldn't guess. State only what you \
have seen, and leave out general advice. If AGENTS.md exists, keep what it says, and only add \
or correct. Change no other file."""
