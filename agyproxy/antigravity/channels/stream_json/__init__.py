"""An ACP agent over the headless mode of Google's `agy`."""
