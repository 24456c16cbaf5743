# The connectors' figures, each beside its peer. Run them on an idle machine.
.PHONY: bench-connectors

bench: bench-connectors

bench-connectors:
	go test -p 1 -run '^$$' -bench 'Hits|OpenMillion' -benchtime 1x -timeout 30m ./plugins/offloading/...
	go test -run '^$$' -bench Overhead -benchtime 2s -count 2 ./plugins/multi
