"""A whole job, in resumable stages."""
