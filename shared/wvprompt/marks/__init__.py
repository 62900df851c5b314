"""The two watermarks: the trigger and the licence code."""
