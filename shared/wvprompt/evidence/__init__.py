"""Turns a suspect's answers into a verdict, and into evidence that others can check.

Testing a mark: `correspondence` learns what the suspect's labels mean, and `reading` scores its
answers, with `scoring` for older marks. `tails` bounds the chance of that score, and `bounds`
multiplies the chance by the owner's attempts. `statistics` has the thresholds and standard tests.

The verdict: `verdict` turns the marks' results into an `outcome`, which `headline` sums up.
`background` and `paper` add the tests that never accuse, `levels` says whom a reader must trust,
and `standing` says when the URL was licensed.

Handing it on: a `pack` is a zip (`archive`) of the `certificate`, the `transcript`, a `report` and
a `readme`. The certificate records the `request`, and uses `signing` and `timestamps`. A
`disclosure` lets an expert derive the draw. `version_1` and `renamed_labels` handle certificates of
earlier releases.
"""

from wvprompt.evidence.statistics import rounded_up as rounded_up
