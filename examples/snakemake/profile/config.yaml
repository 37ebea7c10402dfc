executor: cluster-generic
cluster-generic-submit-cmd: submit-job
cluster-generic-status-cmd: job-status
cluster-generic-cancel-cmd: cancel-jobs

# taskq decides what runs when, so Snakemake can hand over all that is ready.
jobs: 500
latency-wait: 30
max-status-checks-per-second: 10

# Snakemake would guess 1 GB for each rule, and taskq would hold the job to that.
default-resources:
  mem_mb: 0
