"""Each tensor of a candidate is priced by the KL that it causes."""
