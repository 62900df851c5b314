"""Serves prompts behind a label-only API.

`app` puts the `parts` together for the `routes` and `pages`. A request for labels goes through:

1. `uploads`, `encoded` or `inference_protocol`, which read the images from its body;
2. `classifier`, which decodes them within the memory `budgets`;
3. `loader`, which keeps the task's prompt in memory;
4. `batching` and `forward`, which run the backbone on one of the `runtimes`;
5. `meter`, which counts the use that `usage` reports.

`tasks` publishes and deletes prompts, and `sharing` decides who may use them. `tables` and
`migrations` define the database, and `settings` the provider's own settings.
"""
