import fetchServersOnce from '../support/global-setup.mjs';
import { install } from './install.js';

export default function setUp() {
  install();
  fetchServersOnce();
}
