---
# Your flake: it has the node's disks, boot loader and keys, which this repository cannot know.
testbed_nixos_flake: ""
# The system of that flake; by default `testbed_host`, or else the node's name.
testbed_nixos_configuration: "{{ testbed_host | default(inventory_hostname, true) }}"
# Where Nix copies it to; by default the login of the inventory.
testbed_nixos_store: >-
  ssh://{{ ansible_user ~ '@' if ansible_user | default('') else '' }}{{ ansible_host | default(inventory_hostname) }}
# The options of ssh for that copy; by default the inventory's.
testbed_nixos_ssh_options: >-
  {{ '-p ' ~ ansible_port if ansible_port | default('') else '' }}
  {{ '-i ' ~ ansible_ssh_private_key_file | quote if ansible_ssh_private_key_file | default('') else '' }}
  {{ ansible_ssh_common_args | default('') }}
