"""Every number that tunes the solver. Gains and tolerances are in nats.

`python -m bench.ablation NAME` measures what one is worth, on the workloads named here.
"""

# The start. With few bases it is least squares, without which ARD takes a quarter longer. Otherwise
# the model grows from nothing under a tempered likelihood, as if the noise were smaller, since
# pruning from there reaches a higher maximum than greedy growth does.

# Least squares says little of a basis whose variance the others inflate by more than this.
# Without it, a fit to noise-free targets keeps both copies of a duplicated column.
MOST_VARIANCE_INFLATION = 10
# Nor is it trusted with fewer rows than this for each basis, which say too little of the noise.
ROWS_A_COEFFICIENT = 2
# With more bases than rows, it is so many of MacKay's steps from the model with them all, at this
# share of the targets' variance as noise. Bases up to this share of the rows are taken from there.
# In compressed sensing, 6 steps find every spike in 83% of draws, 10 in 89% and 20 in 91%.
WIDE_STEPS, WIDE_NOISE, WIDE_SHARE = 12, 1e-3, 0.4
# While the model grows, the noise is divided by N / ROWS_A_TEMPERING, kept within this range.
# At 1.5, mean evidence is tens of nats lower on surfaces. At 5 or 6 throughout, and with no
# GROWTH_SHRINKAGE, sinc and the weather take 4 to 9% longer.
ROWS_A_TEMPERING, LEAST_TEMPERING, MOST_TEMPERING = 16, 2, 6
# From this many kept bases on, it is divided by less, or the model would fill with noise.
# Without it, surfaces take 3 to 5 times as long; with no tempering there, they lose up to 5 nats.
LARGE_MODEL, LARGE_MODEL_TEMPERING = 12, 1.5
# Growth ends when no move gains this much.
# At 0.03, curves gain 0.1 nats and surfaces more, but surfaces take up to 1.8 times as long.
GROWTH_GAIN = 0.1
# During growth, Newton may shrink a prior variance by at most this share. A move prunes better,
# since it can find a swap.
GROWTH_SHRINKAGE = 0.25

# Rounds.

# Rank-one updates drift, so a round makes at most this many moves, plus one a kept basis.
# Without it, mean evidence is about 10 nats lower on weeks of weather.
MOVES_A_ROUND = 32
# After a round's first move, re-estimates that gain less than this are left to Newton.
# Without it, curves take 1.3 times as long and surfaces up to 1.9 times.
RE_ESTIMATE_GAIN = 0.03
# The share of `tol` that the sequential solver stops at. Prior variance that passes between two
# like bases gains this little at first, and much more later.
# Without it, a few sinc fits stop up to 0.2 nats short.
PLATEAU = 1e-4
# Newton's damping, as a multiple of the Fisher information: its range after a rejected step, and
# its factor at each rejection. With a factor of 8, surfaces take a tenth more rounds.
LEAST_DAMPING, MOST_DAMPING, DAMPING_RISE = 0.05, 10.0, 4

# Under vmap, a round goes on without this share of the fits that are still making moves, which
# resume in the next. At zero, a batch of short curves launches twice as many moves.
PAUSED = 0.1
# On an accelerator, each of several chunks gives up on this share of its fits, the slowest.
PUT_OFF = 0.07

# Many bases.

# Up to this many bases, every move considers them all.
# At 768, a classifier of 700 rows loses 5 nats, and one of 380 takes nearly 3 times as long.
FEW_BASES = 128
# Up to this many, the whole Gram matrix is formed for a regression, and every move considers all.
# At 128, surfaces of 300 rows take twice as long.
SMALL_GRAM = 768
# It is also formed if it has at most this many rows for each slot.
# Without it, a curve of 1,000 rows that keeps 270 bases takes 1.4 times as long.
GRAM_ROWS_A_SLOT = 4
# With at most this many rows a slot, every move considers all the bases.
# Without it, mean evidence is 80 nats lower on wide tables.
THIN_ROWS_A_SLOT = 5
# A shortlist has at least this many bases, and otherwise half as many as there are slots.
# Without either rule, surfaces take about 15% longer.
SHORTEST_LIST = 64
# Where the list is weighted anew in each round, it has at most this many bases for each slot.
# Without it, classifiers take 1.2 to 1.35 times as long.
LISTED_A_SLOT = 2
# It serves for at most this many rounds.
# With one, surfaces take 1.4 times as long; with no limit, weeks of weather take 1.3 times.
ROUNDS_A_LIST = 8
# It serves only while each round gains less than this.
# Without it, weeks of weather take 1.5 times as long.
STALE_LIST_GAIN = 10.0
# Gram rows that are computed in one product.
# One at a time, or all at once, smooth surfaces take 1.3 times as long.
GRAM_ROWS_A_PASS = 32
# Up to this many slots, a move needs no matrix product, so that a run of moves can be one kernel.
# Without it, short curves take 1.35 times as long on JAX 0.10.
UNROLLED_SLOTS = 48
# Among up to this many rows for each that is wanted, a product with all beats gathering.
# Without it, tall tables take 15% longer.
ROWS_A_GATHER = 1.5

# Likelihoods that are not Gaussian.

# While rounds gain more than ROUGH_GAIN, a move must gain this share of what the last round did.
# Bases would otherwise be spent on the error of the linearisation.
# Without it, mean evidence is 0.5 nats lower on heavily weighted classes.
ROUGHNESS = 0.02
# At zero, separable classes take 1.4 times as long.
ROUGH_GAIN = 1.0
# The loosest tolerance to which a round finds the mode.
# At zero, moons take a fifth longer; with no bound, their mean evidence is 0.15 nats lower.
MODE_TOLERANCE = 0.01
# After this many rounds that reach no higher evidence, a fit is cycling.
# Without it, one fit in six to a rare class does not converge.
CYCLING = 3
# After this many it is still cycling, and α follows (7.116).
# Without it, one fit in 40 to a rare class does not converge.
STILL_CYCLING = 60
# While it is still cycling, Newton may shrink a prior variance by at most this share.
# Without it, rare classes take 1.5 times as long, and a few weighted ones do not converge.
CYCLING_SHRINKAGE = 0.001
# Each round then multiplies a step's divisor by this, or early turns would slow an α for good.
# Without it, the slowest fit to a rare class takes 6 times as many rounds.
DIVISOR_DECAY = 0.99
# Before that, each step that does not turn back multiplies its divisor by this.
# Without it, classifiers with about 50 bases take 1.8 times as many rounds.
DIVISOR_RECOVERY = 0.8

# Slots. Each number of them costs a compilation, and a fit that fills its slots starts again.

# For a kernel at each of a few rows; for up to MANY_BASES bases; and for more.
# With 32 throughout, short curves take 1.6 times as long and smooth surfaces 1.45 times.
FEW_SLOTS, USUAL_SLOTS, MANY_SLOTS, MANY_BASES = 16, 32, 64, 512
# The evidence keeps a third of the columns that do not matter, so a table starts with this share.
# Without it, tables of 93 columns take 1.5 times as long.
SLOTS_A_COLUMN, MOST_FIRST_COLUMNS = 0.45, 1024
# A surface over more columns than this starts with three times the slots.
# Without it, surfaces take a fifth longer.
FEW_COLUMNS = 4
# Slots triple up to this number, where a fit comes to cost more than a compilation, then double.
# Without it, a curve that keeps 270 bases takes 1.45 times as long.
TRIPLING_LIMIT = 128
# The ranks of a kernel's root to try. It must have ROWS_A_RANK times fewer rows than the design.
# Without the first rank, or without both, long curves take 3 times as long.
ROOT_RANKS, ROWS_A_RANK, RANK_A_SLOT = (64, 192), 4, 4

# Margins over rounding error. These guard the arithmetic, and are not tuned for speed.

# Two bases of unit norm are duplicates if their product is within this many ε of one.
DUPLICATE_MARGIN = 64
# The prior's part in A + ΦᵀΦ is at least this many ε; or, in float32, its part in the root is.
PRIOR_MARGIN, PRIOR_ROOT_MARGIN = 256, 48
# Rounding moves the evidence by this many ε for each row and each unit of the condition number.
# A QR factorisation suffers only this share of that number's root.
EVIDENCE_MARGIN, QR_SHARE = 4, 1 / 8
# A round has stalled if it gains no more than this share of what rounding could.
STALLED_SHARE = 1 / 16

# The verdict on a learned noise. These decide a status, and never change a fit.

# With no more rows than this, a learned noise variance is uncertain by about half.
FEW_ROWS = 10
# The bound on the ratios holds up the noise if it accounts for this share of the misfit.
BOUNDED_SHARE = 0.1
