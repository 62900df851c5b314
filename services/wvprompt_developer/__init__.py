"""The developer service, which trains, licenses and publishes prompts.

`app` serves the API's `routes` and the web `pages`. `worker` runs `jobs` in fair `turns`, and each
kind of job has a module: `training`, `protecting`, `attacks` and `copies`. `datasets`, `prompts`
and `receipts` store an `account`'s data in `tables`. `licences`, `publishing` and `live` call its
verifier and provider through `connections`.
"""
