"""The `wvprompt` command.

`main` lists the commands, which are functions in `commands/`. They share groups of `options`: a
service to call (`connecting`), a dataset to read (`datasets`), and a suspect API (`suspects`).
`reports`, `terms` and `verdicts` put results into words. `services` runs one service, `stack` runs
all three, and `story` is the demo.

`--help` imports every command, and must be quick. So a command reaches the library through
`import wvprompt`, which loads each name when it is first used, or imports inside its function.
"""
