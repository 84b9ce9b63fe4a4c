---
- name: Install Python's venv module, and what the GPU's benchmarks need
  ansible.builtin.import_role:
    name: testbed_common
    tasks_from: install.yml
  vars:
    testbed_common_packages: >-
      {{ ['python3-venv', 'ca-certificates'] + (testbed_cli_gpu_packages + testbed_cli_tools
         if testbed_node.host.gpu else []) }}

- name: Make room for results
  ansible.builtin.import_role:
    name: testbed_common
    tasks_from: data.yml
  vars:
    testbed_common_folder: results

- name: Build the wheel on the controller
  testbed:
    do: wheel
    source: "{{ testbed_cli_source }}"
  register: testbed_cli_built

- name: Copy the wheel and its requirements
  ansible.builtin.copy:
    src: "{{ testbed_cli_built.folder }}/"
    dest: /opt/iommu-testbed/
    mode: "0644"
    directory_mode: "0755"

- name: Install them
  ansible.builtin.script:
    cmd: install-testbed.sh /opt/iommu-testbed {{ testbed_cli_built.digest }} {{ testbed_cli_wheels | quote }}
    creates: /opt/iommu-testbed/installed-{{ testbed_cli_built.digest }}

- name: Put testbed on PATH
  ansible.builtin.template:
    src: testbed.j2
    dest: /usr/local/bin/testbed
    mode: "0755"
