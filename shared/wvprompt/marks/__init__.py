"""Makes a prompt's marks, and chooses the clean images of its claim.

`probes` finds doubtful images, and `marker` trains a copy to answer them as its signs say. That
gives both the seal and the licence code. A prompt of pixels with no seal gets optimised probes
instead, from `embedding`, which uses `survey` and `distortions`.
"""
