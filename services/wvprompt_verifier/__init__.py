"""The verifier: it stores claims, draws licences and audits suspects' APIs.

Each module holds the routes of its own resource. They are plain functions, and `pages/` calls the
same ones. `access` says who may see and use what.

The service itself: `app`, `settings`, `context`, `tables` and `migrations/`.
Owners: `claims`, `seals`, `licences` (with `history`, `receipts` and `versions`) and `grants`.
Asking for audits: `estimates`, `previews`, `starting`, `schedules` and `webhooks`.
Running them: `work`, `job`, `journal`, `ordinals`, `permissions` and `transcripts`.
Their results: `audits`, `task_audits` and `handouts`.
Surviving a restore: `record_log` and `recovery`.
"""
