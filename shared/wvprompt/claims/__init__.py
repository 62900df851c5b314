"""Claims, which owners register with the verifier, and their random draws. No torch is needed.

A `claim` holds `pictures`, the paper's `trigger` and its marks: trained probes (`trained`),
optimised probes or, in older claims, a `spread` code and a `seal` of triggers. `draws` derives the
random signs. `plan` lists an audit's queries, `views` transforms their images, and `probe_sets`
groups the probes for testing.
"""
