"""From a dataset to credit by channel, with its intervals, its finding and its checks."""
