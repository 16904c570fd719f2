# A certificate of the other role fails the check too. Renewing it is then refused, so its key is never sent.
- name: Check that the certificate stays valid
  ansible.builtin.command:
    argv:
      - openssl
      - verify
      - -CAfile={{ quartet_pki }}/ca.pem
      - -purpose={{ quartet_holder.purpose }}
      - -attime={{ now().timestamp() | int + quartet_renew_days | int * 86400 }}
      - "{{ quartet_pki }}/{{ quartet_holder.name }}.pem"
  register: quartet_validity
  check_mode: false
  changed_when: false
  failed_when: quartet_validity.rc != 0 and not quartet_validity.stderr

- name: Renew it
  when: quartet_validity.rc != 0
  ansible.builtin.command:
    argv: ["{{ quartet_controller }}", pki, issue, "{{ quartet_pki }}", --renew, "{{ quartet_holder.flag }}", "{{ quartet_holder.name }}"]
  changed_when: true
