---
- name: Read the node
  ansible.builtin.import_role:
    name: testbed_common
    tasks_from: node.yml

- name: Check that the node runs NixOS, and that there is a flake
  ansible.builtin.assert:
    quiet: true
    that:
      - testbed_node.distribution == 'nixos'
      - testbed_nixos_flake | length > 0
    fail_msg: >-
      {{ 'Set testbed_nixos_flake to the flake that describes this node.'
         if testbed_node.distribution == 'nixos'
         else 'This node runs ' ~ testbed_node.distribution ~ ', not NixOS. Use provision.yml, or '
              ~ 'start NixOS by kexec as docs/guides/cloudlab.md describes.' }}

- name: Build the system on the controller
  ansible.builtin.command:
    argv: >-
      {{ testbed_nixos_nix + (['eval', '--raw'] if ansible_check_mode else ['build', '--no-link', '--print-out-paths'])
         + [testbed_nixos_flake ~ '#' ~ testbed_nixos_attribute] }}
  delegate_to: localhost
  become: false
  check_mode: false
  changed_when: false
  register: testbed_nixos_built

- name: Read the node's next system
  ansible.builtin.raw: readlink -m {{ testbed_nixos_profile }}
  check_mode: false
  changed_when: false
  register: testbed_nixos_now

- name: Install the system
  when: testbed_nixos_system not in testbed_nixos_now.stdout.split()
  block:
    - name: Say what is installed
      ansible.builtin.debug:
        msg: "{{ testbed_nixos_system }}"
      changed_when: true

    # Facts, since a delegated task would see the controller's connection settings.
    - name: Work out how Nix reaches the node
      ansible.builtin.set_fact:
        testbed_nixos_to: "{{ testbed_nixos_store }}"
        testbed_nixos_via: "{{ testbed_nixos_ssh_options }}"

    - name: Copy its closure
      ansible.builtin.command:
        argv: "{{ testbed_nixos_nix + ['copy', '--to', testbed_nixos_to, testbed_nixos_system] }}"
      environment:
        NIX_SSHOPTS: "{{ testbed_nixos_via }}"
      delegate_to: localhost
      become: false
      changed_when: true

    - name: Make it the next boot, or else roll back
      ansible.builtin.script:
        cmd: next-boot.sh {{ testbed_nixos_profile }} {{ testbed_nixos_system | quote }}
      when: not ansible_check_mode
