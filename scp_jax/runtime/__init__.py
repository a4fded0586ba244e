"""What every layer needs of the machine: files, cloud storage, devices, hosts, signals, errors."""
