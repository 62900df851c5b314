"""Makes a prompt's marks, and chooses the clean images of its claim.

`probes` finds low-margin images, and `marker` trains a copy to answer them as its signs say, with
`whitened` as the optimiser for a whole model. That gives both the seal and the licence code. A
pixel prompt with no seal gets optimised probes instead, from `embedding`, which uses `survey` and
`distortions`. `claiming` picks the clean images, and `sizes` holds the limits.
"""
