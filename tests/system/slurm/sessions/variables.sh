cat >layout.sh <<'END'
#!/bin/bash
env | grep -E '^SLURM_(N(TASKS|PROCS|NODES|ODELIST)|(JOB_)?CPUS_|JOB_N[UO]|TASKS_|MEM_PER_[NG]|GPUS)' | sort | xargs
END
# Lightning starts no processes of its own once SLURM_NTASKS is set.
plain=$(submit -p cpu layout.sh)
one=$(submit -p cpu -n 1 --mem=1G layout.sh)
per=$(submit -p cpu --ntasks-per-node=2 -c 3 layout.sh)
wide=$(submit -p both -N 2 layout.sh)
even=$(submit -p both -N 2 --ntasks-per-node=2 -c 2 layout.sh)
other=$(submit -p both -x node1 -n 3 layout.sh)
slots=$(submit -p cpu --mincpus=6 -c 2 layout.sh)
gives=$(SBATCH_MEM_PER_CPU=30 submit -p cpu --mem=200 layout.sh)
login=$(printf '#!/bin/bash -l\nsrun printenv SLURM_STEP_ID\n' | submit -p cpu)
ended $plain $one $per $wide $even $other $slots $gives $login
show slurm-{$plain,$one,$per,$wide,$even,$other,$slots,$gives,$login}.out
cat >step.sh <<'END'
#!/bin/bash
#SBATCH -p both -N 2 --ntasks-per-node=2 -J step --mem=100M
srun sh -c 'env | grep -E "^(SLURM|SRUN)" | sort >env.$SLURM_PROCID'
END
step=$(submit step.sh)
ended $step
grep -vE '_(PID|PORT|HOST|IPADDR|CONF)=' env.3
