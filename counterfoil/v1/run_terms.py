"""The words that a run's specification uses for its mode, profile and kind, and for origins."""

AGENT_NATIVE = "agent_native"
HOST_CONTROLLED = "host_controlled_repair"
MODES = (AGENT_NATIVE, HOST_CONTROLLED)

FULL = "full"
LIVE_DIAGNOSTIC = "live_diagnostic"
# By each name that is accepted.
PROFILES = {FULL: FULL, "full_26": FULL, LIVE_DIAGNOSTIC: LIVE_DIAGNOSTIC}
# In place of a profile, in a run of open cases.
OPEN = "open"

ORIGINAL = "original"
COMPARABLE_BASELINE = "comparable_baseline"
REPAIR_DELTA = "repair_delta"
RERUN_FAILED = "rerun_failed"
# These run a part of their parent, chosen by its results.
PARTIAL_KINDS = (REPAIR_DELTA, RERUN_FAILED)

# Of what was not bought in the run that uses it.
CITED = "repair"
GOLDEN = "golden"

# The failure code of a trial that is invalid only until its review is answered.
REVIEW_PENDING = "review_pending"
