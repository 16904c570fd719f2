- name: Write the fleet file # noqa: run-once[task]
  run_once: true
  delegate_to: localhost
  vars: { ansible_become: false }
  ansible.builtin.template:
    src: fleet.toml.j2
    dest: "{{ quartet_fleet_dir }}/fleet.toml"
    mode: "0644"
    # The first time, it may be a file that somebody wrote.
    backup: "{{ 'Written by the quartet role' not in lookup('ansible.builtin.file', quartet_fleet_dir ~ '/fleet.toml', errors='ignore') | string }}"
