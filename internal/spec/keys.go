package spec

import (
	"math"
	"slices"
)

// The places that burst.to names.
const (
	ToHosts = "hosts"
	ToVast  = Vast
)

// specShape is the key table of a spec.
var specShape = func() *shape {
	s := section(slices.Concat(runKeys, groupShape.keys, []key{
		{"groups", mapOf(groupName, groupShape, maxGroups, "{train: {count: 4}}"), "", "Several roles in one run. The top-level values are their defaults."},
		{"sweep", sweepShape, "", "Variables, and keys with a dot, with several values each: one run per combination."},
		{"federate", federateShape, "", "Makes one group train a model in rounds."},
		{"burst", burstShape, "", "Lets workers go to your own machines and to rentals. Also configures the backends vast and ssh."},
	})...)
	s.extra = true
	return s
}()

var runKeys = []key{
	{"name", runName, "", "The run's name. By default the file's, without its extension."},
	{"backend", oneOf(Auto, Slurm, Local, Vast, SSH, Ray), Auto, "Where workers run. auto is slurm where sbatch is on PATH, else local."},
	{"priority", whole(-1_000_000, 1_000_000), "0", "Higher goes first in fedsub's own queue."},
	{"queue_timeout", patience, "never", "Give up if nothing has started by then."},
	{"snapshot", boolean, "false", "Whether commands run in a copy of the spec's folder, made at submit."},
	{"secrets", listOf(secretName), "", "Variables that workers get from the environment of submit, and that are kept out of records and logs."},
}

var groupShape = section(
	key{"count", whole(1, maxWorkers), "1", "The number of workers."},
	key{"command", command, "", "What a worker runs. Text goes to bash (else sh), a list to no shell."},
	key{"script", command, "", "A script for sbatch, run unchanged in place of command. A list gives its arguments too."},
	key{"max_parallel", whole(1, maxWorkers), "", "The most workers of a batch group that run at one time. By default all."},
	key{"setup", anyText, "", "Shell lines that run before the command."},
	key{"workdir", line, ".", "The folder that the command starts in."},
	key{"env", variables, "", "Variables for the command, kept as typed."},
	key{"resources", resourcesShape, "", "What each worker needs."},
	key{"time", timeLimit, "", "The time limit of one job. By default the partition's."},
	key{"checkpoint", boolean, "false", "Whether a batch command may continue in a new job after the time limit."},
	key{"retries", whole(0, 10_000), "2", "How often in a row a worker's failed command is tried again."},
	key{"on_failure", oneOf("stop", "continue"), "stop", "What a batch group does once a worker is out of retries."},
	key{"container", containerShape, "", "Runs the command in a container, on the cluster or this machine."},
	key{"slurm", slurmShape, "", "Options for sbatch."},
	key{"sync", listOf(syncItem), "", "Files and folders that are copied to remote workers."},
	key{"outputs", listOf(line), "", "Files and folders that are fetched back from remote workers."},
	key{"precheck", command, "", "A command that replaces the built-in GPU check."},
	key{"progress", listOf(progressPattern), "", "Regular expressions whose named groups turn log lines into live figures."},
	key{"after", listOf(groupName), "", "Groups that must finish before this one starts."},
	key{"gang", gangName, "", "The groups of one gang start and restart together, and never burst."},
	key{"leader", boolean, "false", "When this group finishes, the rest of its gang is stopped and counts as finished."},
)

var resourcesShape = section(
	key{"cpus", whole(1, 65_536), "1", "CPUs per worker."},
	key{"memory", size, "", "Memory per worker. By default the site's."},
	key{"max_memory", size, "", "A worker that is killed for lack of memory gets twice as much, up to this."},
	key{"gpus", gpus, "0", "GPUs per worker: a whole number, or a fraction below 1 to share one."},
	key{"gpu_type", gpuType, "", "The GPU type, as Slurm or Ray names it. By default any."},
	key{"nodes", whole(1, 65_536), "", "The nodes that one worker spans. Its other resources are then for each node."},
	key{"tasks_per_node", whole(1, 65_536), "", "How many tasks srun and mpirun start on each of those nodes. By default 1."},
)

var containerShape = sectionOr("image",
	key{"image", line, "", "An image file, or a URI such as docker://python:3.12."},
	key{"runtime", oneOf(Auto, "apptainer", "singularity", "pyxis"), Auto, "auto is apptainer, else singularity."},
	key{"mounts", listOf(line), "", "Folders to mount, as SOURCE[:TARGET[:ro]]. fedsub's own always are."},
	key{"options", listOf(line), "", "More arguments for the runtime."},
)

var slurmShape = section(
	key{"partition", label, "", "The partition, or several with commas."},
	key{"account", label, "", "The account to charge."},
	key{"qos", label, "", "The quality of service."},
	key{"constraint", label, "", "Features that nodes must have."},
	key{"nodelist", hostList, "", "The only nodes to use."},
	key{"exclude", hostList, "", "Nodes never to use."},
	key{"begin", moment, "", "The earliest start, such as 22:00, 2030-01-31T22:00 or now+2hours."},
	key{"deadline", moment, "", "The latest end, in the forms of begin."},
	key{"placement", oneOf(Auto, "pack", "spread"), Auto, "Who chooses nodes: Slurm, or fedsub with the fullest or the emptiest first."},
	key{"mem_per_cpu", boolean, "false", "Ask for resources.memory as --mem-per-cpu, for sites that demand it."},
	key{"options", listOf(sbatchOption), "", "More sbatch options, one to an item."},
)

var federateShape = section(
	key{"group", groupName, "", "The group that trains. Needed only with several groups."},
	key{"rounds", whole(1, maxRounds), "", "The number of rounds."},
	key{"init", initShape, "", "The first model. Without it, one worker makes it in round 0."},
	key{"strategy", strategyShape, "", "How updates become the next model."},
	key{"quorum", whole(1, maxClients), "", "The fewest updates that a round may close with. By default all selected."},
	key{"grace", delay, "", "After quorum, how long to wait for live workers. By default until they report."},
	key{"pace", period, "", "How long a round should take. Each task is told its seconds to train."},
	key{"async", asyncShape, "", "Workers never wait, and every so many updates commit a round."},
	key{"timeout", patience, "never", "A worker slower than this on one round has failed."},
	key{"idle_timeout", period, "15m", "A job that cannot reach quorum for this long gives its GPUs back and queues again."},
	key{"compress", oneOf(CompressNone, CompressLossless, CompressInt8, CompressInt4), CompressLossless, "How models and updates travel to and from hosts and rentals."},
	key{"clients", whole(1, maxClients), "", "The number of data shards. By default one per worker."},
	key{"fraction", share, "1", "The share of clients drawn for each round."},
	key{"seed", whole(math.MinInt64, math.MaxInt64), "0", "Fixes the draw of clients and FEDSUB_SEED."},
	key{"pin", mapOf(whole(0, maxClients), listOf(hostName), maxPins, "{0: [slurm]}"), "", "For a client, the only backends or hosts where it may train."},
	key{"evaluate", evaluateShape, "", "Scores published models, in a worker of its own or on the clients."},
	key{"stop", stopShape, "", "Ends training before the last round, by a metric."},
	key{"privacy", privacyShape, "", "Differential privacy for each client."},
	key{"output", line, "", "A file or folder that the last model is written to."},
	key{"keep", keepShape, "", "Which models stay on disk."},
)

var initShape = sectionOr("file",
	key{"file", line, "", "A weights file, or a model's folder."},
	key{"command", command, "", "A command that writes the first model to FEDSUB_OUTPUT."},
	key{"format", oneOf("safetensors", "pt", "npz"), "", "The format that the command writes."},
	key{"size", size, "", "The size to expect of a model that round 0 makes, for estimates of traffic."},
)

var strategyShape = sectionOr("name",
	key{"name", strategyName(), "fedavg", "The strategy. Its parameters' defaults depend on it."},
	key{"command", command, "", "A program of your own that closes each round, in place of a named strategy."},
	key{"lr", amount, "", "The server's learning rate."},
	key{"momentum", amount, "", "The server's momentum."},
	key{"beta1", amount, "", "The decay of the first moment."},
	key{"beta2", amount, "", "The decay of the second moment."},
	key{"tau", amount, "", "What is added to the root of the second moment."},
	key{"trim", share, "", "The share of updates dropped at each end."},
	key{"faulty", whole(0, maxClients), "", "For krum, how many of a round's updates may be bad."},
	key{"select", whole(1, maxClients), "", "For krum, how many updates are averaged. Above 1 it is multi-Krum."},
	key{"clip", amount, "0", "The largest L2 norm of an update's change. 0 is no limit."},
	key{"buffers", listOf(line), "", "Globs of further tensors that are averaged but kept out of the optimizer."},
)

var evaluateShape = sectionOr("command",
	key{"command", command, "", "Scores FEDSUB_PARAMS and writes metrics to FEDSUB_RESULT."},
	key{"clients", allOrShare, "", "Each client, or this share of them, scores the model on its own data. The trainers do that."},
	key{"every", whole(1, maxRounds), "1", "Score every so many rounds. The last model always is."},
	key{"resources", resourcesShape, "", "What the evaluator needs, where it differs from the training group."},
)

var keepShape = section(
	key{"last", whole(1, maxRounds), "2", "How many of the newest models stay. Two always do."},
	key{"best", whole(0, maxRounds), "0", "How many of the best models stay."},
	key{"every", whole(1, maxRounds), "", "The model of every so many rounds stays too."},
	key{"state", boolean, "true", "Whether those models keep the state of the strategy and of the clients, which a fork needs."},
	key{"metric", label, "", "What ranks them: a metric from evaluate, or else the workers' own."},
	key{"mode", oneOf("max", "min"), "", `Which end is best. By default max, or min if the metric's name contains "loss".`},
)

var burstShape = section(
	key{"to", listOf(oneOf(ToHosts, ToVast)), "", "Where workers may go. By default both; free hosts come before rentals."},
	key{"after", delay, "15m", "How long a worker waits for the cluster before it goes elsewhere."},
	key{"budget", dollars, "", "US dollars for the whole submission, sweep and resumes included. Required to rent."},
	key{"max_price", dollars, "", "US dollars per instance and hour. By default any."},
	key{"min_workers", whole(0, maxWorkers), "0", "This many of the highest ranks go elsewhere at once and are never queued."},
	key{"max_workers", whole(0, maxWorkers+1), "", "The most workers elsewhere at one time. By default all."},
	key{"image", label, DefaultImage, "The Docker image of rentals, in place of container."},
	key{"login", loginShape, "", "The login to the image's registry, if that is private."},
	key{"countries", listOf(country), "", "The only countries to rent in, as two-letter codes. By default any."},
	key{"datacenter", boolean, "false", "Whether to rent only from hosts that vast.ai has certified as datacenters."},
	key{"install", anyText, "", "Shell lines that each rental runs once, after sync and before all else."},
	key{"setup", anyText, "", "Shell lines that rentals run in place of setup."},
	key{"gpu", section(
		key{"names", listOf(gpuName), "", "GPU models as vast.ai names them. By default any."},
		key{"min_vram", size, "", "The least GPU memory, as sold. By default 8G, unless names is given."},
		key{"min_cuda", cuda, "", "The least CUDA version that the driver must support."},
	), "", "Which GPUs may be rented."},
	key{"disk", size, "40G", "A rental's disk."},
	key{"boot_timeout", period, "15m", "A rental that is not ready by then, or whose transfer stalls for so long, is replaced."},
	key{"min_reliability", share, "0.95", "The least reliability score of a rented machine."},
	key{"interruptible", boolean, "false", "Whether to bid for cheaper machines that can be taken away."},
	key{"max_output", size, "10G", "The most that one remote worker's outputs may hold."},
	key{"rescue_time", delay, "1h", "How long a rental is kept for outputs that could not be fetched."},
)

// configShape is the key table of a configuration file. DefaultConfig has its defaults.
var configShape = section(
	key{"storage", line, "", "Where models and updates go, if not in the state folder."},
	key{"lock_dir", line, "", "A folder that a team shares, so that its members do not plan on the same GPUs."},
	key{"heartbeat_timeout", period, "", "A worker that is silent for this long is replaced."},
	key{"stop_grace", delay, "", "The time between a stop's signal and SIGKILL."},
	key{"slurm", section(
		key{"poll_interval", period, "", "The least time between two squeue calls."},
		key{"max_jobs", whole(0, 1_000_000), "", "The most jobs in Slurm at one time. 0 is no limit."},
		key{"max_gpus", whole(0, 1_000_000), "", "The most GPUs asked of Slurm at one time. 0 is no limit."},
	), "", "Limits on the load on the scheduler."},
	key{"vast", section(
		key{"poll_interval", period, "", "The least time between two listings of instances."},
		key{"lease", period, "", "How long a rental lives without a renewal."},
		key{"daily_budget", dollars, "", "US dollars a day over all runs. 0 is no limit."},
	), "", "Bounds on rentals."},
	key{"ray", section(
		key{"address", line, "", "The dashboard of the Ray cluster that new runs go to. By default RAY_ADDRESS."},
		key{"poll_interval", period, "", "The least time between two listings of a cluster's jobs."},
	), "", "Settings for the backend ray."},
	key{"hosts", listOf(sectionOr("ssh",
		key{"ssh", destination, "", "The destination, as ssh takes it."},
		key{"name", hostName, "", "The name in pins and in status. By default the destination's host."},
		key{"slots", whole(1, 4096), "1", "How many workers it takes."},
		key{"env", variables, "", "Variables for its workers."},
		key{"shared", boolean, "false", "It sees the project's files already, so nothing is synced."},
	)), "", "Your own machines."},
	key{"ssh_options", listOf(line), "", "More arguments for every ssh."},
	key{"binaries", mapOf(matching(`^[a-z0-9]+/[a-z0-9]+$`, "a platform such as linux/arm64"), line, maxItems, "{linux/arm64: fedsub-arm64}"),
		"", "A fedsub for machines of another kind."},
	key{"metrics_file", line, "", "A text file that ticks write Prometheus metrics to."},
	key{"notify", section(
		key{"command", command, "", "Runs for each notice."},
		key{"webhook", webhook, "", "Gets each notice as JSON."},
	), "", "Where notices go."},
	key{"defaults", specShape, "", "Any spec keys: the site's profile."},
)
