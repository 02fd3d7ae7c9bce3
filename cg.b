# callgrind format
version: 1
creator: callgrind-3.19.0
pid: 24970
cmd:  python hp.py 10000
part: 1


desc: I1 cache: 
desc: D1 cache: 
desc: LL cache: 

desc: Timerange: Basic block 0 - 9192875
desc: Trigger: Program termination

positions: line
events: Ir
summary: 0


totals: 0
