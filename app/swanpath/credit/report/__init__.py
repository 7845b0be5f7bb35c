"""From a dataset to a table of credit by channel, or by anything else."""
