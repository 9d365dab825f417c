"""What every long-running command needs: tokens, probes, task supervision, retrying and the clock."""
