"""Read the accounting logs of PBS Professional, OpenPBS and Torque."""
