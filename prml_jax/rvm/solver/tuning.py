"""Every number that tunes the solver. Gains and tolerances are in nats."""

# The start. With few bases it is least squares. Otherwise the model grows from nothing under a
# tempered likelihood, as if the noise were smaller, since pruning from there reaches a higher
# maximum than greedy growth does.

# Least squares says little of a basis whose variance the others inflate by more than this.
MOST_VARIANCE_INFLATION = 10
ROWS_A_COEFFICIENT = 2
# While the model grows, the noise is divided by this.
TEMPERING = 5
# From this many kept bases on, it is divided by less, or the model would fill with noise.
LARGE_MODEL, LARGE_MODEL_TEMPERING = 12, 1.5
# Growth ends when no move gains this much.
GROWTH_GAIN = 0.1

# Rounds.

# Rank-one updates drift, so a round makes at most this many moves, plus one a kept basis.
MOVES_A_ROUND = 32
# After a round's first move, re-estimates that gain less than this are left to Newton.
RE_ESTIMATE_GAIN = 0.03
# The share of `tol` that the sequential solver stops at. Prior variance that passes between two
# like bases gains this little at first, and much more later.
PLATEAU = 1e-4
# Newton's damping, as a multiple of the Fisher information: its range after a rejected step,
# and its factors after a rejected  step.
LEAST_DAMPING, MOST_DAMPING, DAMPING_RISE = 0.05, 10.0, 4

# Many bases.

# Up to this many bases, every move considers them all.
FEW_BASES = 128
# Up to this many, the whole Gram matrix is formed for a regression, and every move considers all.
SMALL_GRAM = 768
# It is also formed if it has at most this many rows for each slot.
GRAM_ROWS_A_SLOT = 4
# With at most this many rows a slot, a shortlist saves too little.
THIN_ROWS_A_SLOT = 5
# A shortlist has at least this many bases, and otherwise half as many as there are slots.
SHORTEST_LIST = 64
# It serves for at most this many rounds, and only while each gains less than this.
ROUNDS_A_LIST, STALE_LIST_GAIN = 8, 10.0
# Gram rows that are computed in one product. Fewer would take no less time.
GRAM_ROWS_A_PASS = 16
# Among up to this many rows for each that is wanted, a product with all beats gathering.
ROWS_A_GATHER = 1.5

# Likelihoods that are not Gaussian.

# While rounds gain more than one nat, a move must gain this share of what the last round did.
# Bases would otherwise be spent on the error of the linearisation.
ROUGH_GAIN, ROUGHNESS = 1.0, 0.02
# The loosest tolerance to which a round finds the mode.
MODE_TOLERANCE = 0.01
# After this many rounds without progress a fit is cycling; after this many, α follows (7.116).
CYCLING, STILL_CYCLING = 3, 60
# While it is still cycling, Newton may shrink a prior variance by at most this share.
CYCLING_SHRINKAGE = 0.001
# Each round then multiplies a step's divisor by this, or early turns would slow an α for good.
DIVISOR_DECAY = 0.99

# Slots. Each number of them costs a compilation, and a fit that fills its slots starts again.

# For a kernel at each of a few rows; for up to MANY_BASES bases; and for more.
FEW_SLOTS, USUAL_SLOTS, MANY_SLOTS, MANY_BASES = 16, 32, 64, 512
# A label says less than a number does, so a classifier starts with few slots up to this many rows.
FEW_LABELS = 384
# A surface over more columns than this starts with three times the slots.
FEW_COLUMNS = 4
# Slots triple up to this number, where a fit comes to cost more than a compilation, then double.
TRIPLING_LIMIT = 128
# The ranks of a kernel's root to try. It must have ROWS_A_RANK times fewer rows than the design.
ROOT_RANKS, ROWS_A_RANK, RANK_A_SLOT = (64, 192), 4, 4
