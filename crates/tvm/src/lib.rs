//! Task dumps and logs of Ansor, TenSet and TLM.
