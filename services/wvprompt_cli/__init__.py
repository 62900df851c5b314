"""The `wvprompt` command."""
