# slow
cat >listen.sh <<'END'
#!/bin/bash
for name in USR1 USR2; do trap "echo $name >>$SLURM_JOB_NAME.$1" $name; done
touch $SLURM_JOB_NAME.$1
[ $1 = task ] || { srun ./listen.sh task 2>/dev/null & }
while :; do read -t 1 <>quiet; done
END
chmod +x listen.sh; mkfifo quiet
tasks=$(submit -p cpu -J tasks -t 1 --signal=USR2@10 listen.sh script)
shell=$(submit -p cpu -J shell -t 1 --signal=B:SIGUSR1@10 listen.sh script)
step=$(submit -p cpu --wrap 'srun -t 1 sleep 1000; echo "the job goes on after $?"')
ended $tasks $shell $step
grep -e STEP -e 'goes on' slurm-$step.out
show tasks.* shell.*
sacct -nXP -j $tasks,$shell -o JobName,State,Timelimit
grep JOB slurm-$tasks.out
squeue -h -t all -j $tasks -o '%t %T %r'
