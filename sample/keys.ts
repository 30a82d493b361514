// A key is exact text. So each way to write a name or a number must give one key, in the limits and in the dashboard.

const TYPED_PHONE = /^\+[\d\s.()-]+$/;

export const nameKey = (name: string): string => name.trim().toLowerCase();

export const phoneKey = (phone: string): string => phone.replace(/[\s.()-]/g, '');

/** For what an admin types into the dashboard, which may be either. */
export const anyKey = (typed: string): string => (TYPED_PHONE.test(typed) ? phoneKey(typed) : nameKey(typed));
