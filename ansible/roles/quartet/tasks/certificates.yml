- name: Make the authority # noqa: run-once[task]
  run_once: true
  ansible.builtin.command:
    argv: ["{{ quartet_controller }}", pki, init, "{{ quartet_pki }}"]
    creates: "{{ quartet_pki }}/ca.pem"

- name: Issue the host's certificate
  ansible.builtin.command:
    argv: ["{{ quartet_controller }}", pki, issue, "{{ quartet_pki }}", --host, "{{ inventory_hostname }}"]
    creates: "{{ quartet_pki }}/{{ inventory_hostname }}.pem"

- name: Renew the controller's certificate # noqa: run-once[task]
  run_once: true
  ansible.builtin.import_tasks: renew.yml
  vars:
    quartet_holder: { name: controller, flag: --controller, purpose: sslclient }

- name: Renew the host's certificate
  ansible.builtin.import_tasks: renew.yml
  vars:
    quartet_holder: { name: "{{ inventory_hostname }}", flag: --host, purpose: sslserver }
