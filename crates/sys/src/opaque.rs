//! Objects that appear only behind pointers: flows, work queues, counters and tag matching.

macro_rules! opaque {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque! {
    ibv_counter_attach_attr ibv_counters ibv_counters_init_attr
    ibv_flow ibv_flow_action ibv_flow_action_esp_attr ibv_flow_attr
    ibv_ops_wr
    ibv_rwq_ind_table ibv_rwq_ind_table_init_attr ibv_wq ibv_wq_attr ibv_wq_init_attr
}
