"""Train several architectures on the same data, and compare their scores. Start reading at `command.compare`."""
