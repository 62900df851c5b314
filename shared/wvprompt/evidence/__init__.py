"""From answers to a verdict and its certificate.

`statistics` turns counts into p-values, `correspondence` learns what a suspect's labels mean,
`reading` scores the answers to one view, and `verdict` weighs the readings. `certificate` signs
the result and checks it offline, with `version_1` for the first release's.
"""

from wvprompt.evidence.statistics import (
    binomial_tail,
    code_p_value,
    flips,
    matches_needed,
    paper_t_test,
    proposition_1,
    rounded_up,
)

__all__ = [
    "binomial_tail",
    "code_p_value",
    "flips",
    "matches_needed",
    "paper_t_test",
    "proposition_1",
    "rounded_up",
]
