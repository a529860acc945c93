package spec

// Unbound reports whether a group's workers see all of the group's GPUs on their node and pick
// theirs by LOCAL_RANK, as torch.distributed and NCCL expect.
func (g *Group) Unbound() bool { return g.Gang != "" && g.Resources.GPUs == 1 }
