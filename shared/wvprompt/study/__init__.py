"""The experiments of the WVPrompt paper, at its scale or at one that a laptop can finish.

`plan` lists the trials, `running` runs them, and `tables`, `findings` and `report` show results.
"""
