---
- name: Read the node and the catalogue
  testbed:
    do: facts
    host: "{{ testbed_host }}"
    data_dir: "{{ testbed_data_dir }}"
    acs: "{{ testbed_kernel_acs }}"
    study: "{{ testbed_study }}"
    nvidia:
      release: "{{ testbed_nvidia_driver | default('') | string | trim }}"
      guest: "{{ testbed_nvidia_guest | default(false) | bool }}"
      key_enrolled: "{{ testbed_nvidia_key_enrolled | default(false) | bool }}"
