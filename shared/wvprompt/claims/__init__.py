"""What an owner registers with the verifier, and what is drawn for it. It needs no torch.

A `claim` holds `pictures`, the paper's `trigger` and its marks: `trained` probes or, in older
claims, a `spread` code and a `seal` of triggers. `draws` derives the random signs. `plan` lists the
queries of an audit, `views` transforms their images, and `probe_sets` groups them for testing.
"""
